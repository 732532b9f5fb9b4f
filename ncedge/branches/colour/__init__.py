"""The colour and brightness of a part's materials, whatever the light."""
