"""A model-written German thesaurus, and the German corpus of the shared data."""

import pandas as pd

from helpers.model_fixtures import SHARED

GSD_PATH = SHARED / "data/gold/gsd_nouns_dev.jsonl"
THESAURUS = {
    "Arzt": "Mediziner; Doktor",
    "Auto": "Fahrzeug; Automobil",
    "Beratung": "Betreuung; Auskunft",
    "Ende": "Finale",
    "Essen": "Gericht; Mahl",
    "Firma": "Gesellschaft; Agentur",
    "Frage": "Anfrage; Erkundigung",
    "Frau": "Dame",
    "Geld": "Kapital; Bargeld",
    "Haus": "Gebäude; Heim",
    "Hotel": "Gasthaus; Quartier",
    "Jahr": "Kalenderjahr",
    "Jahren": "Jahrzehnten; Zeiten",
    "Kunden": "Klienten; Käufern",
    "Laden": "Shop; Betrieb",
    "Land": "Gebiet; Territorium",
    "Menschen": "Leute; Personen",
    "Mitarbeiter": "Angestellte; Beschäftigte",
    "Personal": "Team; Kollegium",
    "Preis": "Tarif; Betrag",
    "Preise": "Tarife; Gebühren",
    "Problem": "Hindernis; Ärgernis",
    "Qualität": "Güte; Beschaffenheit",
    "Regierung": "Führung; Obrigkeit",
    "Service": "Dienst; Kundendienst",
    "Stadt": "Gemeinde; Kommune",
    "Tag": "Werktag; Termin",
    "Team": "Personal; Kollegium",
    "Zeit": "Phase; Periode",
    "Zimmer": "Apartment; Quartier",
}


def write_thesaurus(path):
    pd.DataFrame(THESAURUS.items(), columns=["word", "substitutes"]).to_csv(path, index=False)
    return path
