"""Interactive prompts for the first deployment's parameters: at most eight questions."""

import getpass
import json
import re
import sys
from collections.abc import Callable

from pydantic import SecretStr

from billonce.db.addresses import URL_SCHEMES, parse_address
from billonce.model.clock import read_system_clock
from billonce.model.errors import BadInput
from billonce.model.period import Period
from billonce.services.usage.warehouse.url import get_warehouse_scheme
from billonce_cli.output import create_console, escape_unprintable, print_line
from billonce_cli.stack_setup import STACK_NAME, Answers, AwsAccount

_SECRET_ARN = r"arn:[\w-]+:secretsmanager:\S+"
# The layer's CA bundle includes these hosts' certificate authorities.
_VERIFIABLE_HOSTS = (".rds.amazonaws.com", ".neon.tech")
_SUPABASE_CERTIFICATE_STEP = (
    "Supabase has its own certificate authority. Before `sam build`, save the certificate from the"
    " project's database settings as layers/core/billonce/db/certificates/supabase.pem."
)
_DATABASE_OUTPUTS = (
    *("DatabaseHost", "DatabasePort", "DatabaseName", "DatabaseSslMode"),
    *("DatabaseOwnerSecretArn", "SubnetIds", "SecurityGroupIds"),
)


class SetupWizard:
    def __init__(self, account: AwsAccount) -> None:
        self._account = account
        self._answers = Answers()
        self._parameters, self._secrets = self._answers.parameters, self._answers.secrets
        self._question_count = 0

    def collect_answers(self) -> Answers:
        self._prompt_for_answer(
            "Database",
            "billonce keeps its ledger in Postgres. Give the URL of a login that may create roles,"
            " as postgresql://user:password@host/name. Or give the name of a stack that you made"
            " from database.yaml.",
            self._set_database,
            hidden=True,
        )
        is_companion = "SubnetIds" in self._parameters
        if not is_companion:
            self._prompt_for_answer(
                "Network",
                "If the database is in a VPC, give private subnets that have a NAT gateway, and a"
                " security group that it admits, as subnet-1,subnet-2,sg-3. If it is on the"
                " internet, leave this empty.",
                self._set_network,
            )
        self._prompt_for_answer(
            "Usage",
            "What customers owe: a table with its schema, or a file or folder in S3, as"
            " s3://bucket/usage/.",
            self._set_usage_source,
            default="analytics.usage_events_daily",
        )
        if is_companion and "UsageS3Prefix" not in self._parameters:
            self._prompt_for_answer(
                "Usage database",
                "The URL of the database that has this table, with a login that can read it, or"
                " the ARN of a secret that has it, as Snowflake and BigQuery need. If you"
                " will load the table into the ledger's database, leave this empty.",
                self._set_usage_database,
                hidden=True,
            )
        self._prompt_for_billing()
        return self._answers

    def _prompt_for_billing(self) -> None:
        self._prompt_for_answer(
            "Stripe key",
            "A restricted key, or the ARN of a secret that has one. Only the proxy can read it. Try"
            " a test key first, in a stack and a database of its own.",
            self._set_stripe_key,
            hidden=True,
        )
        self._prompt_for_answer(
            "Monte Carlo key",
            "Billing waits while Monte Carlo has an incident on the usage. Give an API key as"
            " ID:TOKEN, or the ARN of its secret. To bill with no such check, type none.",
            self._set_monte_carlo_key,
            hidden=True,
        )
        if "Gate" not in self._parameters:
            self._prompt_for_answer(
                "Watched tables",
                "The tables whose incidents stop billing, as database:schema.table, with commas.",
                self._build_parameter_setter(
                    "WatchedTables", r"[^:,]+:[^,]+(,[^:,]+:[^,]+)*", "database:schema.table"
                ),
            )
        self._prompt_for_answer(
            "First month",
            "No earlier month is ever billed. Choose one that nothing else has charged for.",
            lambda text: self._parameters.update(FirstPeriod=str(Period.parse(text))),
            default=str(Period.from_datetime(read_system_clock())),
        )
        self._prompt_for_answer(
            "Email",
            "The address that gets notices and alarms. The stack requires a destination for them.",
            self._build_parameter_setter("NotifyEmail", r"[^@\s]+@[^@\s]+", "one email address"),
        )

    def _prompt_for_answer(
        self,
        label: str,
        explanation: str,
        apply_answer: Callable[[str], None],
        *,
        default: str = "",
        hidden: bool = False,
    ) -> None:
        """If `apply_answer` raises `BadInput`, prompt again on a TTY and re-raise otherwise."""
        self._question_count += 1
        console = create_console(stderr=True)
        console.print(f"\n{self._question_count}. {explanation}")
        prompt = label + (" (not shown)" if hidden else f" [{default}]" if default else "") + ": "
        while True:
            try:
                return apply_answer(_read_input_line(prompt, hidden) or default)
            except EOFError:
                raise BadInput(
                    f"The input ended before question {self._question_count}, {label}."
                ) from None
            except BadInput as error:
                if not sys.stdin.isatty():
                    raise
                print_line(console, escape_unprintable(str(error)), style="red")

    def _build_parameter_setter(
        self, parameter: str, pattern: str, expected_format: str
    ) -> Callable[[str], None]:
        def set_parameter(text: str) -> None:
            if not re.fullmatch(pattern, text):
                raise BadInput(f"Write it as {expected_format}.")
            self._parameters[parameter] = text

        return set_parameter

    def _set_database(self, text: str) -> None:
        if re.fullmatch(STACK_NAME, text):
            outputs = self._account.fetch_outputs(text)
            if not outputs.keys() >= set(_DATABASE_OUTPUTS):
                raise BadInput(f"The stack {text} is not from database.yaml, or is not ready yet.")
            self._parameters |= {name: outputs[name] for name in _DATABASE_OUTPUTS}
            return
        address = _parse_database_url(text)
        host, port = address["host"], address.get("port", "5432")
        if host.endswith(".pooler.supabase.com") and port == "5432":
            self._parameters["DatabaseUserSuffix"] = "." + address["user"].rpartition(".")[2]
            if _choose_ssl_mode(address) == "verify-full":
                print_line(create_console(stderr=True), _SUPABASE_CERTIFICATE_STEP)
        elif host.endswith((".supabase.com", ".supabase.co")):
            raise BadInput("With Supabase, use the URL of the session pooler, on port 5432.")
        elif host.endswith(".neon.tech") and "-pooler." in host:
            raise BadInput("Neon's pooler shares sessions. Use the host without -pooler.")
        self._parameters.update(
            DatabaseHost=host,
            DatabasePort=port,
            DatabaseName=address["dbname"],
            DatabaseSslMode=_choose_ssl_mode(address),
        )
        login = {"username": address["user"], "password": address["password"]}
        self._secrets["DatabaseOwnerSecretArn"] = json.dumps(login)

    def _set_network(self, text: str) -> None:
        if ids := text.replace(",", " ").split():
            subnets = [
                resource_id for resource_id in ids if re.fullmatch(r"subnet-[0-9a-f]+", resource_id)
            ]
            groups = [
                resource_id for resource_id in ids if re.fullmatch(r"sg-[0-9a-f]+", resource_id)
            ]
            if not (subnets and groups) or len(subnets) + len(groups) < len(ids):
                raise BadInput("Give at least one subnet-... and one sg-..., and nothing else.")
            self._parameters.update(SubnetIds=",".join(subnets), SecurityGroupIds=",".join(groups))

    def _set_usage_source(self, text: str) -> None:
        if "/" in text:
            # The readable S3 prefix ends at the period placeholder.
            match = re.fullmatch(r"s3://([a-z0-9.-]+)/?([^*?{]*)[^*?]*", text)
            if not match:
                raise BadInput("A stack reads files only from S3. Write s3://bucket/folder/.")
            self._parameters["UsageS3Prefix"] = f"{match[1]}/{match[2]}"
        self._parameters["Usage"] = text

    def _set_usage_database(self, text: str) -> None:
        if re.fullmatch(_SECRET_ARN, text):
            self._parameters["UsageDatabaseSecretArn"] = text
        elif get_warehouse_scheme(SecretStr(text)):
            raise BadInput("Store the warehouse's URL and key in a secret, and give its ARN.")
        elif text:
            _parse_database_url(text)
            self._secrets["UsageDatabaseSecretArn"] = text

    def _set_stripe_key(self, text: str) -> None:
        if re.fullmatch(_SECRET_ARN, text):
            self._parameters["StripeSecretArn"] = text
        elif re.fullmatch(r"[sr]k_\w+", text):
            self._secrets["StripeSecretArn"] = text
        else:
            raise BadInput("A Stripe key starts with rk_ or sk_.")

    def _set_monte_carlo_key(self, text: str) -> None:
        if text.lower() == "none":
            self._parameters["Gate"] = "none"
        elif re.fullmatch(_SECRET_ARN, text):
            self._parameters["MonteCarloSecretArn"] = text
        elif match := re.fullmatch(r"([^:\s]+):(\S+)", text):
            key = {"mcd_id": match[1], "mcd_token": match[2]}
            self._secrets["MonteCarloSecretArn"] = json.dumps(key)
        else:
            raise BadInput("Write the key as ID:TOKEN, or type none.")


def _parse_database_url(url: str) -> dict[str, str]:
    address = parse_address(SecretStr(url)) if url.startswith(URL_SCHEMES) else {}
    if not all(address.get(part) for part in ("user", "password", "host", "dbname")):
        raise BadInput("Write the URL as postgresql://user:password@host/name.")
    return address


def _choose_ssl_mode(address: dict[str, str]) -> str:
    if address["host"].endswith(_VERIFIABLE_HOSTS):
        return "verify-full"
    mode = address.get("sslmode") or "verify-full"
    return {"verify-ca": "verify-full", "allow": "prefer"}.get(mode, mode)


def _read_input_line(prompt: str, hidden: bool) -> str:
    if sys.stdin is None:
        raise EOFError
    if hidden and sys.stdin.isatty():
        line = getpass.getpass(prompt, sys.stderr)
    else:
        print(prompt, end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            raise EOFError
    if not line.strip().isprintable():
        raise BadInput("The answer has a character that cannot be printed.")
    return line.strip()
