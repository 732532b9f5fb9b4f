"""One folder for each kind of branch, with its settings, module and learner. `registry` names them."""
