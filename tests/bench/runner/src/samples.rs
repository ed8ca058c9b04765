//! Collects the samples of a repeated measurement and computes their statistics.

/// Yields `count` times, printing the round number to standard error each time.
pub fn iterate_rounds(name: &str, count: u16) -> impl Iterator<Item = ()> {
    (1..=count).map(move |round| eprintln!("{name}: round {round} of {count}"))
}

/// The results of one measurement, one per round.
pub struct Samples<T>(Vec<T>);

impl<T> Samples<T> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn push(&mut self, sample: T) {
        self.0.push(sample);
    }

    pub fn median(&self, metric: impl Fn(&T) -> f64) -> f64 {
        let sorted = self.sort_metric(metric);
        sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
    }

    /// Returns the 99th percentile, which for up to 100 samples is the maximum.
    pub fn p99(&self, metric: impl Fn(&T) -> f64) -> f64 {
        let sorted = self.sort_metric(metric);
        sorted[sorted.len() * 99 / 100]
    }

    pub fn range(&self, metric: impl Fn(&T) -> f64) -> (f64, f64) {
        let sorted = self.sort_metric(metric);
        (sorted[0], sorted[sorted.len() - 1])
    }

    fn sort_metric(&self, metric: impl Fn(&T) -> f64) -> Vec<f64> {
        let mut values: Vec<_> = self.0.iter().map(metric).collect();
        values.sort_by(f64::total_cmp);
        values
    }
}

impl<T> FromIterator<T> for Samples<T> {
    fn from_iter<I: IntoIterator<Item = T>>(samples: I) -> Self {
        Self(Vec::from_iter(samples))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn median_handles_odd_and_even_sample_counts() {
        let median = |samples| Samples(samples).median(|&sample| sample);
        assert_eq!(median(vec![7.0]), 7.0);
        assert_eq!(median(vec![9.0, 1.0, 2.0]), 2.0);
        assert_eq!(median(vec![9.0, 1.0, 2.0, 4.0]), 3.0);
    }
}
