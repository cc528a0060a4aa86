"""Differentially private training. Only this folder imports Opacus."""
