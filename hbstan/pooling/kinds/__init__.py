"""Groups of counts that may come in kinds, and the samplers that learn kinds and categories."""
