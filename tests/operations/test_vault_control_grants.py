"""Which database roles can change the vault's pause and closed periods."""

import pytest
from psycopg2 import errors


def test_only_the_operate_role_ends_a_pause_and_no_role_reopens_a_period(site):
    site.passwords |= {f"{site.prefix}_{duty}": f"hush-{duty}" for duty in ("look", "operate")}
    site.run_command("migrate")
    operate_url = site.get_role_url("operate")
    site.run_command("pause", {"reason": "Checked."}, database_url=operate_url)
    for duty in ("billing", "minting", "proxy", "look", "operate"):
        for table in ["closed_periods"] if duty == "operate" else ["closed_periods", "pause"]:
            with pytest.raises(errors.InsufficientPrivilege):
                site.run_sql(f"DELETE FROM billonce_vault.{table}", site.get_role_url(duty))
    assert site.run_sql("SELECT count(*) FROM billonce_vault.pause") == [(1,)]
    site.run_command("resume", {"reason": "Checked."}, database_url=operate_url)
    assert site.run_sql("SELECT count(*) FROM billonce_vault.pause") == [(0,)]
    assert site.run_sql("SELECT billonce_vault.get_approval_deadline('')", operate_url) == [(None,)]
