"""Clients for MLflow stores, and the experiments in them."""

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from runner.tracking.store import EmptyStore, sqlite_file


class Connections:
    def __init__(self) -> None:
        self.empty_store = EmptyStore()
        self._clients: dict[str, MlflowClient] = {}

    def client(self, uri: str) -> MlflowClient:
        if file := sqlite_file(uri):
            self.empty_store.ensure(file)
        if uri not in self._clients:
            self._clients[uri] = MlflowClient(uri)
        return self._clients[uri]

    def answers(self, uri: str) -> bool:
        try:
            self._clients[uri].search_experiments(max_results=1)
        except Exception:
            return False
        return True

    def experiment(self, uri: str, name: str) -> str:
        """The experiment's id. It is made if need be."""
        client = self.client(uri)
        if not (found := client.get_experiment_by_name(name)):
            # Beside an embedded store, and not in whichever folder the command was typed.
            file = sqlite_file(uri)
            artifacts = file.with_name("mlflow-artifacts").as_uri() if file else None
            try:
                return client.create_experiment(name, artifacts)
            except MlflowException:
                if not (found := client.get_experiment_by_name(name)):  # Unless we lost a race.
                    raise
        if found.lifecycle_stage != "active":
            raise MlflowException(
                f"The experiment {name!r} was deleted. Restore it, or set tracking.experiment."
            )
        return str(found.experiment_id)
