"""Fetches the files of one commit from the Hugging Face hub, one at a time as they are needed."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import tqdm
from huggingface_hub import errors

from keras_tok.formats.files import PathLike

_TOKENIZER_CONFIG = "tokenizer_config.json"
# `AutoTokenizer` does not read these, so a cache that it filled lacks them.
_OPTIONAL_FILES = (
    "keras_tok.json",
    "generation_config.json",
    "preprocessor.json",
    "sentence_bert_config.json",
)


class _HiddenProgressBar(tqdm.tqdm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs.pop("name", None)
        super().__init__(*args, **kwargs | {"disable": True})


class HubFiles:
    """A `FileResolver` for the hub. Raises `OSError` if a required file cannot be fetched."""

    def __init__(
        self,
        repository: str,
        *,
        subfolder: str | None,
        revision: str | None,
        token: str | bool | None,
        cache_dir: PathLike | None,
        local_files_only: bool,
    ) -> None:
        self._repository, self._cache_dir = repository, Path(cache_dir) if cache_dir else None
        self._prefix = f"{subfolder.strip('/')}/" if subfolder else ""
        self._options: dict[str, Any] = {
            "token": token,
            "cache_dir": self._cache_dir,
            "local_files_only": local_files_only,
        }
        with self._explain_errors("the files"):
            resolved = huggingface_hub.HfApi().resolve_revision(
                repository, revision=revision, **self._options
            )
            self._options["revision"] = self._commit = resolved.resolved
            self._paths = self._list_paths()

    def __call__(self, name: str) -> Path | None:
        path = self._prefix + name
        children = [each for each in self._paths if each.startswith(f"{path}/")]
        if children:
            files = [self._download(each) for each in children]
            return files[0].parents[children[0].count("/") - path.count("/") - 1]
        return self._download(path, name in _OPTIONAL_FILES) if path in self._paths else None

    def _list_paths(self) -> list[str]:
        """Returns the commit's files, or offline with no cached listing, those in the cache."""
        with contextlib.suppress(errors.CachedRepoTreeNotFoundError):
            return self._read_cached_listing()
        # This call caches the listing, so later loads can distinguish uncached from nonexistent
        # files.
        directory = huggingface_hub.snapshot_download(
            self._repository,
            allow_patterns=[self._prefix + name for name in ("config.json", _TOKENIZER_CONFIG)],
            tqdm_class=_HiddenProgressBar,
            **self._options,
        )
        with contextlib.suppress(errors.CachedRepoTreeNotFoundError):
            return self._read_cached_listing()
        self._options["local_files_only"] = True
        files = (path for path in Path(directory).rglob("*") if path.is_file())
        paths = {path.relative_to(directory).as_posix() for path in files}
        # A tokenizer may be wrong without its config, so assume that it exists unless the hub
        # reported otherwise.
        config = self._prefix + _TOKENIZER_CONFIG
        is_preset = any(path.startswith(f"{self._prefix}assets/") for path in paths)
        cached = huggingface_hub.try_to_load_from_cache(
            self._repository, config, self._cache_dir, self._commit
        )
        return sorted(paths if cached or is_preset else {*paths, config})

    def _read_cached_listing(self) -> list[str]:
        entries = huggingface_hub.get_cached_repo_tree(
            self._repository, revision=self._commit, cache_dir=self._cache_dir
        )
        return sorted(entry.path for entry in entries)

    def _download(self, path: str, is_optional: bool = False) -> Any:
        with self._explain_errors(path):
            try:
                return Path(
                    huggingface_hub.hf_hub_download(self._repository, path, **self._options)
                )
            except errors.LocalEntryNotFoundError as error:
                if is_optional and _find_http_error(error) is None:
                    return None
                raise

    @contextlib.contextmanager
    def _explain_errors(self, description: str) -> Iterator[None]:
        try:
            yield
        except (
            errors.HfHubHTTPError,
            errors.EntryNotFoundError,
            errors.RevisionResolutionError,
        ) as error:
            message_prefix = f"Cannot fetch {description} of {self._repository!r}"
            if (http_error := _find_http_error(error)) is not None:
                status = http_error.response.status_code
                advice = "Check the name and revision. For a private or gated model, pass `token`."
                raise OSError(
                    f"{message_prefix}: the hub responded with status {status}. "
                    f"{advice if status < 500 else 'Try again later.'}\n{http_error}"
                ) from error
            raise OSError(
                f"{message_prefix}, which is not a local directory either: the cache lacks it, "
                "and the hub is unreachable or offline mode is on. Check the name and the "
                "connection, or download the tokenizer files and pass their directory."
            ) from error


def _find_http_error(error: BaseException | None) -> errors.HfHubHTTPError | None:
    while error is not None and not isinstance(error, errors.HfHubHTTPError):
        error = error.__cause__
    return error
