"""Run by SAM's own Python: prints each function as `sam local invoke` would start it."""

import json
import sys
from pathlib import Path

from samcli.commands.local.lib.local_lambda import LocalLambdaRunner
from samcli.lib.providers.sam_function_provider import SamFunctionProvider
from samcli.lib.providers.sam_stack_provider import SamLocalStackProvider

template, env_vars = map(Path, sys.argv[1:])
stacks, _ = SamLocalStackProvider.get_stacks(str(template))
provider = SamFunctionProvider(stacks)
directory = str(template.parent)
runner = LocalLambdaRunner(
    None, provider, directory, directory, env_vars_values=json.loads(env_vars.read_text())
)
functions = {
    function.name: {
        "handler": function.handler,
        "code": str(template.parent / function.codeuri),
        "layers": [str(template.parent / layer.codeuri / "python") for layer in function.layers],
        "variables": runner._make_env_vars(function).resolve(),
    }
    for function in provider.get_all()
}
print(json.dumps(functions))
