"""Processes with no budgets of their own, on a store that holds some."""

import signal
from contextlib import closing
from decimal import Decimal

import pytest
from rig.application import CALL, Application
from rig.ledger import store_url
from rig.programs import free_port, wait_for
from rig.sidecar import SidecarProcess
from spanbrake.regulator import CallRequest, Regulator

CAP = {"budgets": [{"name": "all", "per": "global", "usd": "0.05"}]}
TEN_CENTS = CallRequest(model="gpt-4o", input_tokens=40_000, max_output_tokens=1, session="s")


@pytest.fixture(params=["sqlite", "valkey"])
def url(request, tmp_path):
    with store_url(request.param, tmp_path) as found:
        Regulator(CAP, found).close()
        yield found


def in_store(url):
    with closing(Regulator(None, url, shared_budgets="follow")) as regulator:
        return [budget.name for budget in regulator.config.budgets]


def test_sidecar_with_no_config_goes_by_the_stores_budgets_also_after_a_reload(url, tmp_path):
    asked = {"session": "s", "model": "gpt-4o", "input_tokens": 40_000}
    with SidecarProcess(tmp_path, None, store=url) as sidecar:
        assert "cost_cap_reached" in sidecar.http.post("/v1/check", json=asked).text
        sidecar.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "reloaded the config" in sidecar.log)
        assert "cost_cap_reached" in sidecar.http.post("/v1/check", json=asked).text
        assert sidecar.log.count("prices and budgets apply: 'all'") == 1
    assert in_store(url) == ["all"]


def test_first_span_of_a_processor_with_no_config_is_charged_to_the_stores_budgets(url):
    with Application(None, url) as app:
        app.emit(CALL, "s")
        assert len(app.decisions()) == 1
        assert app.brake.regulator.budgets()[0].spent == Decimal("0.1")
    assert in_store(url) == ["all"]


@pytest.mark.parametrize("config", [{"budgets": []}, {}])
def test_config_that_lacks_a_budget_removes_it_with_a_warning(url, config, caplog):
    with Application(config, url) as app:
        assert not app.brake.regulator.check(TEN_CENTS).decision.stops
    assert in_store(url) == []
    assert "This config lacks the store's budget 'all'" in caplog.text


def test_program_on_its_default_store_has_no_cap_once_its_config_is_gone():
    for config, stops in ((CAP, True), (None, False)):
        with Application(config, None) as app:
            assert app.brake.regulator.check(TEN_CENTS).decision.stops == stops


def test_process_with_no_config_takes_the_prices_that_go_with_the_budgets(url):
    pricing = {"aliases": {"gpt-4o": "ours"}}
    Regulator(CAP | {"prices": {"ours": {"input": "0.25", "output": 1}}, "pricing": pricing}, url).close()
    with Application(None, url) as app:
        app.emit(CALL, "s")
        assert (app.brake.regulator.budgets()[0].spent, app.decisions()) == (Decimal("0.01"), [])


def test_process_with_no_config_may_be_capped_until_it_has_reached_its_store():
    with closing(Regulator(None, f"redis://127.0.0.1:{free_port()}")) as regulator:
        assert regulator.may_have_budgets
    assert not Regulator().may_have_budgets
