# Vaccaro, Bertini, Uricchio and Del Bimbo, ICMR 2020. Its settings are the defaults.
