"""What a layer needs to run eagerly, in a graph and under any Keras backend."""
