"""Ray: runs on a cluster's nodes, and jobs submitted to it. Ray is imported only when one is used."""
