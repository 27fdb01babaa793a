"""A collection on disk, page by page. Cached pages are never requested again."""

import logging
from importlib import import_module
from pathlib import Path

from conceptlab.config.data import Collection
from conceptlab.data.collectors import KEYS, Document, Page, get_api_key
from conceptlab.errors import InputError
from conceptlab.files import hash_json, read_json, write_json

log = logging.getLogger(__name__)


class PageCache:
    def __init__(self, collection: Collection, parent: Path) -> None:
        self._collection = collection
        query_hash = hash_json([collection.query, collection.base_url])[:8]
        self.directory = parent / f"{collection.service}-after-{collection.after}-{query_hash}"

    def check_key(self) -> None:
        if self._collection.service in KEYS and not self._is_complete(self._read_pages()):
            get_api_key(self._collection.service)

    def collect_documents(self) -> list[Document]:
        """Return the first `collection.documents` documents, fetching missing pages."""
        collection, pages = self._collection, self._read_pages()
        if not self._is_complete(pages):
            log.info(
                "Collecting into %s, which has %d documents",
                self.directory,
                len(_deduplicate_documents(pages)),
            )
            service = import_module(f"conceptlab.data.collectors.{collection.service}")
            for page in service.fetch_pages(collection, pages[-1].cursor if pages else None):
                documents = [document._asdict() for document in page.documents]
                write_json(
                    self._get_page_path(len(pages)), {"documents": documents, "cursor": page.cursor}
                )
                pages.append(page)
                if self._is_complete(pages):
                    break
        found = _deduplicate_documents(pages)[: collection.documents]
        log.info("The collection has %d of %d documents", len(found), collection.documents)
        return found

    def _is_complete(self, pages: list[Page]) -> bool:
        return bool(pages) and (
            pages[-1].cursor is None
            or len(_deduplicate_documents(pages)) >= self._collection.documents
        )

    def _read_pages(self) -> list[Page]:
        pages = []
        for path in map(self._get_page_path, range(len(list(self.directory.glob("page-*.json"))))):
            try:
                page = read_json(path)
            except OSError, ValueError:
                raise InputError(
                    f"{path} is missing or corrupt. Restore it, or delete it and the later pages "
                    "to collect them again."
                ) from None
            pages.append(Page([Document(**each) for each in page["documents"]], page["cursor"]))
        return pages

    def _get_page_path(self, number: int) -> Path:
        return self.directory / f"page-{number:06d}.json"


def _deduplicate_documents(pages: list[Page]) -> list[Document]:
    """Return the distinct documents. A service repeats one if its list shifts between pages."""
    return list(dict.fromkeys(d for page in pages for d in page.documents if d.text.strip()))
