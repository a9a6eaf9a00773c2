# From the repository's root: docker build -f integrations/pachyderm/Dockerfile -t billonce:0.1.0 .
FROM python:3.15-slim AS build
RUN pip install --no-cache-dir uv==0.14.1
WORKDIR /src
COPY pyproject.toml uv.lock README.md ./
COPY layers/core/billonce layers/core/billonce
COPY tools tools
# The transform starts once for each datum, so its bytecode is compiled here.
RUN UV_PROJECT_ENVIRONMENT=/opt/billonce uv sync --frozen --no-dev --no-editable --compile-bytecode

FROM python:3.15-slim
COPY --from=build /opt/billonce /opt/billonce
ENV PATH=/opt/billonce/bin:$PATH
