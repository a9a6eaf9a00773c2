"""What can be told from the template without deploying it."""

import json
import re
import subprocess
from graphlib import CycleError, TopologicalSorter

import pytest
import yaml

from billonce.settings import Settings, load_settings
from tests.stack.toolchain import RELEASED_TEMPLATE, ROOT, SAM_BIN

TEMPLATE = (ROOT / "template.yaml").read_text()
TRANSFORM = """
import json, re, sys
from samtranslator.parser.parser import Parser
from samtranslator.translator.translator import Translator
from samtranslator.yaml_helper import yaml_parse

text = re.sub(r"(CodeUri|ContentUri): [\\w/]+", r"\\1: s3://bucket/key", sys.stdin.read())
print(json.dumps(Translator({}, Parser()).translate(yaml_parse(text), {})["Resources"]))
"""
# The stack has one database and its own vault, and the role passwords come from secrets.
NOT_VARIABLES_OF_THE_STACK = {
    "billonce_vault_database_url",
    "billonce_role_passwords",
    "keybrake_api_key",
    "keybrake_mint_url",
}


def transform_template(text):
    return json.loads(
        subprocess.check_output([SAM_BIN / "python", "-c", TRANSFORM], input=text, text=True)
    )


def iter_references(node):
    """Every name that a Ref, GetAtt, Sub or DependsOn leads to."""
    match node:
        case {"Ref": name} | {"Fn::GetAtt": [name, _]}:
            yield name
        case dict():
            if "Fn::Sub" in node:
                yield from re.findall(r"\$\{(\w+)", json.dumps(node["Fn::Sub"]))
            depends_on = node.get("DependsOn", [])
            yield from [depends_on] if isinstance(depends_on, str) else depends_on
            yield from iter_references(list(node.values()))
        case list():
            for child in node:
                yield from iter_references(child)


def sort_by_dependency(resources):
    graph = {name: set(iter_references(body)) & set(resources) for name, body in resources.items()}
    return list(TopologicalSorter(graph).static_order())


@pytest.fixture(scope="module")
def resources():
    return transform_template(TEMPLATE)


def test_every_setting_can_be_given_to_the_stack_and_has_the_same_default_there():
    template = yaml.load(TEMPLATE, yaml.BaseLoader)
    declared = {name.lower() for name in re.findall(r"\b([A-Z][A-Z_]+): ", TEMPLATE)}
    assert set(Settings.model_fields) - declared == NOT_VARIABLES_OF_THE_STACK

    defaults = {
        name.lower(): default
        for name, source in template["Globals"]["Function"]["Environment"]["Variables"].items()
        if (default := template["Parameters"].get(source, {}).get("Default"))
        and name.lower() in Settings.model_fields
    }
    assert len(defaults) > 10
    settings = load_settings(**defaults)
    for name in defaults:
        assert getattr(settings, name) == Settings.model_fields[name].default, name


def test_the_reference_names_every_parameter_and_output():
    template = yaml.load(TEMPLATE, yaml.BaseLoader)
    page = (ROOT / "docs/stack.md").read_text()
    assert [
        n for n in (*template["Parameters"], *template["Outputs"]) if f"`{n}`" not in page
    ] == []


@pytest.mark.parametrize("section", ["Parameters", "Outputs"])
def test_released_parameters_and_outputs_still_exist(section):
    released = yaml.load(RELEASED_TEMPLATE.read_text(), yaml.BaseLoader)[section]
    assert released.keys() - yaml.load(TEMPLATE, yaml.BaseLoader)[section].keys() == set()


def test_every_log_group_outlives_the_stack():
    declared = yaml.load(TEMPLATE, yaml.BaseLoader)["Resources"].values()
    policies = {
        (each.get("DeletionPolicy"), each.get("UpdateReplacePolicy"))
        for each in declared
        if each["Type"] == "AWS::Logs::LogGroup"
    }
    assert policies == {("RetainExceptOnCreate", "Retain")}


def test_every_function_may_use_the_key_of_its_log():
    declared = yaml.load(TEMPLATE, yaml.BaseLoader)["Resources"]
    roles = json.dumps(declared["LogEncryptionAccess"]["Properties"]["Roles"])
    functions = {name for name in declared if declared[name]["Type"] == "AWS::Serverless::Function"}
    assert set(re.findall(r"(\w+Function)Role", roles)) == functions


@pytest.mark.parametrize("name", ["StripeApiBase", "MonteCarloEndpoint"])
def test_an_endpoint_parameter_accepts_http_only_on_loopback(name):
    parameter = yaml.load(TEMPLATE, yaml.BaseLoader)["Parameters"][name]
    accepted = [parameter["Default"], "http://127.0.0.1:8080/graphql", "http://localhost"]
    rejected = ["http://example.com", "http://localhost.example.com", "http://127.0.0.1@a.example"]
    pattern = re.compile(parameter["AllowedPattern"])
    assert list(filter(pattern.fullmatch, accepted + rejected)) == accepted


def test_lambda_and_the_pachyderm_image_use_the_projects_python_version():
    version = (ROOT / ".python-version").read_text().strip()
    for path in ("template.yaml", "layers/core/build.sh", "integrations/pachyderm/Dockerfile"):
        assert set(re.findall(r"python:?(3\.\d+)", (ROOT / path).read_text())) == {version}, path


@pytest.mark.toolchain
def test_there_is_no_dependency_cycle(resources):
    order = sort_by_dependency(resources)
    assert (
        order.index("ProxyFunctionUrl") < order.index("BillingFunction") < order.index("WebhookApi")
    )

    url_for_all = TEMPLATE.replace(
        'DATABASE_URL: ""', "DATABASE_URL: !GetAtt ProxyFunctionUrl.FunctionUrl", 1
    )
    with pytest.raises(CycleError):
        sort_by_dependency(transform_template(url_for_all))


@pytest.mark.toolchain
def test_each_role_is_granted_its_own_secrets_and_functions_by_name(resources):
    def find_granted_resources(role):
        policies = [
            resources[role],
            *(
                resources.get(name)
                for name in iter_references(resources[role]["Properties"]["ManagedPolicyArns"])
            ),
        ]
        assert '"*"' not in json.dumps(policies)
        return {
            name
            for name in iter_references(policies)
            if re.search("SecretArn|Secret$|Login|Function", name)
        }

    for_a_run = {"VaultFunction", "MonteCarloSecretArn", "UsageDatabaseSecretArn"}
    logins = {"BillingLogin", "MintingLogin", "ProxyLogin"}
    assert find_granted_resources("BillingFunctionRole") == for_a_run | {
        "BillingLogin",
        "WebhookSecret",
    }
    assert find_granted_resources("AdminFunctionRole") == for_a_run | logins | {
        "DatabaseOwnerSecretArn"
    }
    assert find_granted_resources("VaultFunctionRole") == {"MintingLogin", "ProxyFunction"}
    assert find_granted_resources("ProxyFunctionRole") == {"ProxyLogin", "StripeSecretArn"}


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("kind", "setting", "parameter"),
    [
        ("AWS::IAM::Role", "PermissionsBoundary", "PermissionsBoundaryArn"),
        ("AWS::SQS::Queue", "KmsMasterKeyId", "EncryptionKeyArn"),
        ("AWS::SNS::Topic", "KmsMasterKeyId", "EncryptionKeyArn"),
        ("AWS::Logs::LogGroup", "KmsKeyId", "EncryptionKeyArn"),
    ],
)
def test_no_resource_is_left_out_of_the_boundary_or_the_key(resources, kind, setting, parameter):
    found = {name: body["Properties"] for name, body in resources.items() if body["Type"] == kind}
    assert found
    assert [
        name for name in found if parameter not in iter_references(found[name].get(setting))
    ] == []
