"""EUROCONTROL's complexity indicators: cells, interactions and nominal airspeeds."""
