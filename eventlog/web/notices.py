"""What a page fetches once it is shown, because it takes long to find out. Each part is empty unless there is news."""

from starlette.responses import HTMLResponse, PlainTextResponse, Response

from eventlog.alterations import alterations
from eventlog.display import plural
from eventlog.ingest import status as recorder
from eventlog.reports import names
from eventlog.reports.actions import ActionFilters, actions
from eventlog.reports.risks.rules import Risks
from eventlog.reports.waste import by_cause, wasted_turns
from eventlog.web.render import render
from eventlog.web.visit import Visit

AVOIDABLE_MICRODOLLARS_MIN = 10_000  # Less than a cent is no news.
FINDINGS_KEPT = 100


def status(visit: Visit) -> Response:
    """What `eventlog status` has to say about the whole log."""
    visit.catch_up(*recorder.NEEDS)
    said = [recorder.concerns(visit.log).in_words()]
    waiting = sum(agent.not_imported for agent in recorder.agent_files(visit.log))
    if waiting and not visit.stale:
        said.append(f"{plural(waiting, 'transcript')} on this machine can add to the log; run `eventlog import`.")
    altered = {found.session_id: found for found in reversed(alterations(visit.log.store))}
    with visit.log.store.connection() as db:
        titles = names.titles(db, altered)
    return visit.answer("parts/status", sentences=list(filter(None, said)), altered=[*altered.values()], titles=titles)


def findings(visit: Visit) -> Response:
    """The risky actions and the waste among what the filters cover, kept until the log grows."""
    position = visit.log.store.position
    visit.catch_up("costs")
    kept: dict[object, str] = visit.request.app.state.findings
    key = position, visit.filters, *visit.shared_filters, *visit.lag.items()
    if (said := kept.get(key)) is None:
        if len(kept) >= FINDINGS_KEPT:
            kept.clear()
        said = kept[key] = _findings(visit)
    return HTMLResponse(said)


def _findings(visit: Visit) -> str:
    with visit.log.store.snapshot() as db:
        risky = actions(db, visit.filters, ActionFilters(risky=True), risks=Risks(visit.log.path))
        causes = [total for total in by_cause(wasted_turns(db, visit.filters)) if total.turns]
    avoidable = sum(total.cost_microdollars or 0 for total in causes)
    worth_saying = avoidable if avoidable >= AVOIDABLE_MICRODOLLARS_MIN else None
    return render("parts/findings", visit.tz, visit=visit, risky=risky, causes=causes, avoidable=worth_saying)


def redactions(visit: Visit) -> Response:
    return PlainTextResponse(str(visit.redactions))
