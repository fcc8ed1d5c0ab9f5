"""One module per model, on the skeleton in `base`."""

MODULES = {
    "HierarchicalBeta": "hierarchical_beta",
    "HierarchicalPoisson": "hierarchical_poisson",
    "HierarchicalNormal": "hierarchical_normal",
    "DirichletMultinomial": "dirichlet_multinomial",
    "Overhypothesis": "overhypothesis",
    "ChoiceRule": "choice_rule",
    "NaiveBayes": "naive_bayes",
    "MultinomialNaiveBayes": "multinomial_naive_bayes",
    "ProductOfCategoricals": "product_of_categoricals",
    "TabularClassifier": "tabular_classifier",
    "SoftmaxRegression": "softmax_regression",
    "NeuralClassifier": "neural_classifier",
    "ImageClassifier": "image_classifier",
    "NGramModel": "ngram",
    "Grammar": "grammar",
    "MultilevelRegression": "multilevel_regression",
    "NestedRegression": "nested_regression",
}
