"""From gin files, bindings and defaults to the plain settings that the library takes."""
