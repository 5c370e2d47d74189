"""Whether a stream's rounds begin only once its fresh workers have all started."""
