"""Estimates and draws that need only linear solves."""
