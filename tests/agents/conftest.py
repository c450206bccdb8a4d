import pytest

from tests.agents.harness import Machine, install, offline


@pytest.fixture(scope="session")
def machine_with(request, tmp_path_factory):
    """Makes a `Machine` that has an npm package installed. A test that needs this runs only with --agents."""
    is_newest = request.config.getoption("--newest-agents")
    if not (is_newest or request.config.getoption("--agents")):
        pytest.skip("real agents run only with --agents")
    offline()

    def make(package, version):
        return Machine(tmp_path_factory.mktemp("machine"), install(package, "latest" if is_newest else version))

    return make
