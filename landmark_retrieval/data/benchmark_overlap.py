"""Which Wikimedia Commons categories show the 22 landmarks of the Oxford and Paris benchmarks."""

import re
import unicodedata
from urllib.parse import unquote

# Patterns over whole words of a plain title. A name that is common elsewhere needs its city beside it.
# Famous parts count too: Hertford's queries show its bridge, and Pitt Rivers' the museum it lies behind.
_LANDMARKS = {
    "all_souls": r"all souls college|codrington library",
    "ashmolean": r"ashmolean",
    "balliol": r"balliol college",
    "bodleian": r"bodleian|duke humfrey|tower of the five orders|divinity school oxford",
    "christ_church": r"christ church (college |cathedral |meadow )?oxford|^tom (tower|quad)",
    "cornmarket": r"^cornmarket( street)?$|cornmarket( street)? oxford",
    "hertford": r"hertford (college|bridge)|bridge of sighs oxford",
    "keble": r"keble college",
    "magdalen": r"magdalen (college(?! school)|tower)|magdalen bridge oxford",
    "pitt_rivers": r"pitt rivers museum|oxford university museum",
    "radcliffe_camera": r"radcliffe (camera|square)",
    "defense": r"^(quartier de )?la defense|grande arche|(arche|parvis|esplanade) de la defense",
    "eiffel": r"eiffel tower|tour eiffel",
    "invalides": r"(hotel|hotel national|dome|louis|esplanade) des invalides|^(les )?invalides"
    r"|^musee de l armee( paris)?$",
    "louvre": r"^(the |le )?louvre|(musee|palais|pyramide) du louvre|cour (carree|napoleon)",
    "moulinrouge": r"^(le |bal du )?moulin rouge( paris| cabaret)?$",
    "museedorsay": r"(musee|gare) d orsay(?! ville)|orsay museum",
    "notredame": r"notre dame (cathedral )?(de |in |of )?paris|parvis notre dame",
    "pantheon": r"pantheon (de |in |of )?paris",
    "pompidou": r"centre (national d art et de culture )?(georges )?pompidou|pompidou cent(re|er)",
    "sacrecoeur": r"(sacre coeur|sacred heart) (basilica )?(de |in |of )?(montmartre|paris)",
    "triomphe": r"arc de triomphe( de l etoile| de paris| paris|$)"
    r"|place (charles de gaulle paris|de l etoile paris)",
}
_SHOWS = re.compile(rf"\b(?:{'|'.join(_LANDMARKS.values())})\b")
# Branches and copies that bear the name of the original.
_ELSEWHERE = re.compile(r"\b(?:abu dhabi|lens|metz|malaga|las vegas|texas|tennessee|replicas?)\b")


def is_benchmark_landmark(category: str) -> bool:
    """Whether a category, given as its address or its title, is one of the 22 landmarks."""
    title = _plain(unquote(category).rpartition("Category:")[2])
    return bool(_SHOWS.search(title)) and not _ELSEWHERE.search(title)


def _plain(title: str) -> str:
    """Lower-case words without accents or punctuation: `sacre coeur de montmartre`."""
    letters = unicodedata.normalize("NFKD", title.casefold().replace("œ", "oe"))
    return " ".join(re.findall(r"[^\W_]+", re.sub("[\u0300-\u036f]", "", letters)))
