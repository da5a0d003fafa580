"""Executes a study's runs, either in local processes or on Ray, a framework for cluster computing.

Ray is imported only when it is used.
"""
