"""Attribution of a level to aircraft and to pairs of aircraft."""
