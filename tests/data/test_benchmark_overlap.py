from urllib.parse import quote

from landmark_retrieval.data.benchmark_overlap import is_benchmark_landmark

LANDMARKS = """
All_Souls_College,_Oxford Ashmolean_Museum Balliol_College,_Oxford Bodleian_Library Christ_Church,_Oxford
Tom_Tower Christ_Church_Cathedral,_Oxford Cornmarket_Street,_Oxford Hertford_College,_Oxford
Bridge_of_Sighs_(Oxford) Keble_College,_Oxford Magdalen_College,_Oxford Magdalen_Tower Pitt_Rivers_Museum
Oxford_University_Museum_of_Natural_History Radcliffe_Camera Radcliffe_Camera_(Interior)
La_Défense Grande_Arche Arche_de_la_Défense Eiffel_Tower Tour_Eiffel Hôtel_des_Invalides Dôme_des_Invalides
Louvre Palais_du_Louvre Louvre_Pyramid Moulin_Rouge Musée_d'Orsay Cathédrale_Notre-Dame_de_Paris
Notre-Dame_de_Paris Panthéon_de_Paris Panthéon_(Paris) Centre_Georges_Pompidou Centre_Pompidou
Basilique_du_Sacré-Cœur_de_Montmartre Sacre-Coeur,_Paris Arc_de_Triomphe_de_l'Étoile Arc_de_Triomphe
""".split()  # noqa: SIM905

NAMESAKES = """
Magdalene_College,_Cambridge Magdalen_College_School St_Mary_Magdalen,_Oxford Pantheon_(Rome) Pantheon
Cathédrale_Notre-Dame_de_Reims Église_Notre-Dame-de-Lorette_(Paris) University_of_Notre_Dame Hertford_Castle
Christ_Church,_Spitalfields Christ_Church_Cathedral,_Dublin All_Souls_Church,_Langham_Place Oxford_Castle
Bridge_of_Sighs_(Venice) Cornmarket,_Derby Radcliffe_Observatory Arc_de_Triomphe_du_Carrousel
Arc_de_triomphe_d'Orange Basilique_du_Sacré-Cœur_(Bruxelles) Centre_Pompidou-Metz Louvre_Abu_Dhabi
Louvre-Lens Oratoire_du_Louvre Pont_des_Invalides Invalidenfriedhof Eiffel_Tower_(Paris,_Texas) Pont_Eiffel
Quai_d'Orsay Ministère_de_la_Défense Gare_d'Orsay-Ville Paris_Opera
""".split()  # noqa: SIM905


def found(titles):
    address = "http://commons.wikimedia.org/wiki/Category:"
    encoded = [title for title in titles if is_benchmark_landmark(address + quote(title))]
    assert encoded == [title for title in titles if is_benchmark_landmark(address + title)]
    return encoded


def test_the_query_landmarks_are_found_in_french_or_english_encoded_or_not():
    assert found(LANDMARKS) == LANDMARKS


def test_namesakes_and_neighbours_are_kept():
    assert found(NAMESAKES) == []
