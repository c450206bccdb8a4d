import sqlite3
from contextlib import closing

from tests.analytics.test_costs import SONNET, set_prices, with_usage


def test_another_client_has_the_cost_of_a_new_model_tier_or_price_at_once(log):
    def costs():
        with closing(sqlite3.connect(log.path)) as db:
            return [cost for (cost,) in db.execute("SELECT cost_microdollars FROM costs ORDER BY position")]

    log.append("s", with_usage(SONNET, 1000, 0))
    assert costs() == [3000]
    log.append("s", with_usage(SONNET, 1000, 0, tier="batch"), with_usage("ours", 1000, 0))
    assert costs() == [3000, 1500, None]
    set_prices(log, {"ours": {"input": 2, "output": 2}})
    assert costs() == [3000, 1500, 2000]
