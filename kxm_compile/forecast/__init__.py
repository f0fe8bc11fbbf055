"""Forecasts a run's ending, cost and time from the rates of its steps, through `advance`."""

from kxm_compile.forecast.estimates import Forecast, compute_forecast
from kxm_compile.forecast.rates import Rates
from kxm_compile.forecast.rates_file import load_rates

__all__ = ["Forecast", "Rates", "compute_forecast", "load_rates"]
