from darkparse.detection.formulas import hierarchy_of as hierarchy_of
