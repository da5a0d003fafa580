"""Where a study's runs execute: in local processes, or on Ray, which is imported only when it is used."""
