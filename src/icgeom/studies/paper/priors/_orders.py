from icgeom.studies.paper.priors.orders import is_irregular as is_irregular
