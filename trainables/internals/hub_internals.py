"""The one private name of huggingface_hub that thawtune needs."""


def is_known_to_be_missing(repository: str, file: str, revision: str | None) -> bool:
    """Return whether the local cache has recorded that the repository lacks this file."""
    from huggingface_hub import _CACHED_NO_EXIST, try_to_load_from_cache

    return try_to_load_from_cache(repository, file, revision=revision) is _CACHED_NO_EXIST
