from typing import BinaryIO

import click

from eventlog.cli.opening import db_option, open_for_reading, open_for_writing
from eventlog.cli.options import output_options
from eventlog.cli.output import print_data, warn
from eventlog.cli.tables import Number, print_table
from eventlog.display import plural
from eventlog.errors import BadInput
from eventlog.model.payloads import PriceList
from eventlog.reports.price_file import read_price_file, record_prices
from projections.costs import ListedPrice, listed_prices
from projections.prices import PRICE_FILE

_HEADINGS = ("model", "when", "input", "output", "cache write", "1h write", "cache read", "source")


@click.command("prices")
@click.argument("file", type=click.File("rb"), required=False)
@click.option("--clear", is_flag=True, help="Drop your prices, and go back to the published ones.")
@output_options
@db_option
def command(file: BinaryIO | None, clear: bool, output: str) -> None:
    """Show the prices of the log's models, or set your own from a JSON file.

    The file replaces any earlier one, and every response is repriced. Prices are dollars for a million tokens:

    \b
    {"my-model": {"input": 3, "output": 15, "cache_read": 0.3}}

    A price may also give cache_write, cache_write_1h and since, a day. In a name, * stands for any text.

    \b
    eventlog prices my-prices.json
    """
    if file and clear:
        raise click.UsageError("give a file or --clear, not both")
    price_list = _read(file) if file else PriceList(())
    names = {price.model for price in price_list.prices}
    if file or clear:
        log = open_for_writing(create=not clear)
        whose = f"your prices for {plural(len(names), 'model')}" if names else "the published prices"
        is_new = record_prices(log, price_list)
        warn(f"Repriced the log, with {whose}." if is_new else f"The log has {whose} already.")
    else:
        log = open_for_reading("costs")
    with log.store.snapshot() as db:
        prices = listed_prices(db)
    if output != "table":
        print_data(output, ListedPrice._fields, prices)
    elif prices:
        print_table(
            _HEADINGS,
            map(_row, prices),
            squeeze=("model", "when"),
            optional=("source", "1h write", "cache write", "cache read"),
        )
    else:
        warn("The log has no responses to price yet.")
    if prices and (unused := names - {price.priced_as for price in prices if price.source == PRICE_FILE}):
        warn(f"No model in the log takes its price from {', '.join(map(repr, sorted(unused)))} so far.")


def _read(file: BinaryIO) -> PriceList:
    try:
        return read_price_file(file.read())
    except BadInput as error:
        raise BadInput(f"{file.name}: {error}") from None


def _row(price: ListedPrice) -> list[object]:
    conditions = (
        price.tier,
        price.since and f"from {price.since}",
        price.hours and f"{price.hours} UTC",
        price.input_tokens_from and f"over {price.input_tokens_from - 1:,} tokens",
    )
    rates = (price.input, price.output, price.cache_write, price.cache_write_1h, price.cache_read)
    dollars = [
        None if rate is None else Number(f"${rate:.2f}" if round(rate, 2) == rate else f"${rate:g}") for rate in rates
    ]
    return [price.model, ", ".join(str(condition) for condition in conditions if condition), *dollars, price.source]
