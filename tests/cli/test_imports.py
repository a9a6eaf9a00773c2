import subprocess
import sys


def test_billing_and_the_proxy_do_not_import_the_sandbox():
    program = """
import sys
from billonce_cli import app, local
from billonce_cli.commands import vault
assert local.serve_wsgi is vault.serve_wsgi
print([name for name in sys.modules if name.startswith("billonce_sandbox")])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
