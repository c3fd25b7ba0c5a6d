"""Table cells as numbers, however a trainer or a spreadsheet spelled them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from loss_doctor.formats.vocabulary import Sense, Vocabulary

if TYPE_CHECKING:
    import polars as pl

_NOT_LOGGED = ("", "-", "--", "null", "none", "n/a", "na", "#n/a", "<na>", "no log")
# As in "tensor(0.5, device='cuda:0')", "np.float32(0.5)" and "[0.5]".
_WRAPPED = r"^(?:tf\.)?(?:[Tt]ensor|np\.float\d+)\(\[?([^,()\]]+).*$|^\[([^,]+)\]$"
_GROUPED_BY_POINTS = r"^-?[1-9]\d{0,2}(\.\d{3})+"
_GROUPED_BY_COMMAS = r"^-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$"


def to_numbers(cells: pl.Series, vocabulary: Vocabulary, decimal_comma: bool) -> tuple[pl.Series, pl.Series]:
    """Returns the cells as floats, null where nothing was logged, and the cells that are neither blank nor a number."""
    import polars as pl

    if cells.dtype.is_temporal():
        return cells.cast(pl.Datetime("ms"), strict=False).cast(pl.Float64) / 1000, cells.clear()
    if cells.dtype.is_nested() or cells.dtype == pl.Binary:
        return pl.Series([], dtype=pl.Float64), cells.clear()
    is_step = vocabulary.means(cells.name, Sense.STEP)
    if cells.dtype == pl.String and decimal_comma and is_step:
        # Steps are whole, so "3.620" can only be thousands.
        cells = _without(cells, ".", where=cells.str.contains(f"{_GROUPED_BY_POINTS}$"))
    numbers = cells.cast(pl.Float64, strict=False)
    if cells.dtype != pl.String or numbers.null_count() == cells.null_count():
        return numbers, cells.clear()
    numbers = cells.str.strip_chars().cast(pl.Float64, strict=False)
    failed_rows = (numbers.is_null() & cells.is_not_null()).arg_true()
    failed = cells.gather(failed_rows)
    distinct = failed.unique()
    recovered = failed.replace_strict(distinct, _unusual_numbers(distinct, is_step, decimal_comma))
    is_blank = distinct.str.strip_chars().str.to_lowercase().is_in([*_NOT_LOGGED, cells.name.lower()])
    unreadable = failed.filter(recovered.is_null() & ~failed.is_in(distinct.filter(is_blank).to_list()))
    if len(failed_rows):
        numbers = numbers.scatter(failed_rows, recovered)
    return numbers, unreadable


def _without(text: pl.Series, separator: str, where: pl.Series) -> pl.Series:
    return text.str.replace_all(separator, "", literal=True).zip_with(where.fill_null(False), text)


def _unusual_numbers(cells: pl.Series, is_step: bool, decimal_comma: bool) -> pl.Series:
    """Parses cells that a plain cast refuses: dates, tensors, grouped digits, n/N, and other spellings of NaN."""
    import polars as pl

    text = cells.str.strip_chars().str.strip_chars("\"'").str.replace_all("\u2212", "-")
    stamps = text.str.extract(r"^(\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d)").str.replace("T", " ")
    if stamps.null_count() < len(stamps):
        return stamps.str.to_datetime("%Y-%m-%d %H:%M:%S", time_unit="ms", strict=False).cast(pl.Float64) / 1000
    text = text.str.replace(_WRAPPED, "${1}${2}").str.replace_all(r"(\d)[ \u00a0\u202f'_](\d{3})", "${1}${2}")
    commas_mark_thousands = (text.str.contains(_GROUPED_BY_COMMAS) | ~text.str.contains(",")).all()
    if not decimal_comma and commas_mark_thousands and (is_step or text.str.contains(r"\.").any()):
        text = text.str.replace_all(",", "")
    else:
        text = _without(text, ".", where=text.str.contains(rf"{_GROUPED_BY_POINTS}(,\d+|\.\d{{3}})$"))
        text = text.str.replace(",", ".")
    text = text.str.replace(r"^(\d+)/\d+$", "${1}").str.replace(r"^([-+]?)(?:1\.#INF\d*|∞)$", "${1}inf")
    text = text.str.replace(r"(?i)^[-+]?(?:nan\S*|1\.#(?:IND|[QS]NAN)\d*|#NUM!)$", "nan")
    return text.str.replace(r"(\d)[dD]([-+]\d)", "${1}e${2}").cast(pl.Float64, strict=False)
