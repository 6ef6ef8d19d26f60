"""For the tests of cells, plugins and programs that embed cellhost."""
