"""The LLM loop: when the search stalls, a model proposes strategies, which are tried in a sandbox."""
