from icgeom.studies.paper.priors.orders import order_label as order_label
