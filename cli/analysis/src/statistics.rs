//! How much two sets of repeats differ, and how sure that is.

use distrs::StudentsT;

pub const MIN_REPEATS_TO_COMPARE: usize = 3;
/// The confidence level of the gate's intervals. The gate judges a case again after every further
/// repeat, and each judgement could be a false pass. A 99% interval each time keeps the overall
/// chance of a false pass under 5%, which is the chance with a single 90% interval.
const GATE_CONFIDENCE: f64 = 0.99;
const SUMMARY_CONFIDENCE: f64 = 0.95;

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn degrees_of_freedom(values: &[f64]) -> f64 {
    values.len() as f64 - 1.0
}

fn variance_of_mean(values: &[f64]) -> f64 {
    let centre = mean(values);
    let squares: f64 = values.iter().map(|value| (value - centre).powi(2)).sum();
    squares / degrees_of_freedom(values) / values.len() as f64
}

/// The variance of the mean's logarithm. Noise is proportional to the figure, so logarithms make it
/// comparable.
fn log_variance(values: &[f64]) -> f64 {
    variance_of_mean(&values.iter().map(|value| value.ln()).collect::<Vec<_>>())
}

/// The critical value of Student's t for a two-sided interval. The degrees of freedom are rounded
/// down, which widens the interval.
fn t_factor(confidence: f64, degrees_of_freedom: f64) -> f64 {
    StudentsT::ppf((1.0 + confidence) / 2.0, (degrees_of_freedom + 1e-9).floor())
}

/// Half the width of the 95% interval of the mean. It needs at least two values.
pub fn margin(values: &[f64]) -> Option<f64> {
    (values.len() > 1).then(|| {
        t_factor(SUMMARY_CONFIDENCE, degrees_of_freedom(values)) * variance_of_mean(values).sqrt()
    })
}

/// Half the width of the gate's interval around the logarithm of one mean. The values must be
/// positive.
pub fn log_margin(values: &[f64]) -> f64 {
    t_factor(GATE_CONFIDENCE, degrees_of_freedom(values)) * log_variance(values).sqrt()
}

/// A mean, and its uncertainty.
#[derive(Clone, Copy)]
pub struct Estimate {
    pub mean: f64,
    /// The variance of the mean's logarithm.
    pub log_variance: f64,
    pub degrees_of_freedom: f64,
}

impl Estimate {
    /// Estimates the mean of `values` and its uncertainty. There must be at least two values, all
    /// positive.
    pub fn of(values: &[f64]) -> Self {
        Self {
            mean: mean(values),
            log_variance: log_variance(values),
            degrees_of_freedom: degrees_of_freedom(values),
        }
    }
}

/// The standard deviation as a share of the mean. It needs at least two values.
pub fn relative_deviation(values: &[f64]) -> f64 {
    (variance_of_mean(values) * values.len() as f64).sqrt() / mean(values)
}

/// The logarithm of a ratio of two means, and half the width of the gate's interval around it.
#[derive(Clone, Copy, Debug)]
pub struct LogRatio {
    pub centre: f64,
    pub margin: f64,
}

impl LogRatio {
    /// Compares `new` with `old` by Welch's t-test.
    pub fn of(old: Estimate, new: Estimate) -> Self {
        let variance = old.log_variance + new.log_variance;
        let welch = variance.powi(2)
            / (old.log_variance.powi(2) / old.degrees_of_freedom
                + new.log_variance.powi(2) / new.degrees_of_freedom);
        // A few repeats can agree by chance. So the degrees of freedom are capped at twice those of
        // the run with fewer repeats.
        let degrees_of_freedom =
            welch.min(2.0 * old.degrees_of_freedom.min(new.degrees_of_freedom));
        let margin = t_factor(GATE_CONFIDENCE, degrees_of_freedom) * variance.sqrt();
        Self { centre: (new.mean / old.mean).ln(), margin }
    }

    /// The change in percent, and the low and the high end of its interval.
    pub fn percentages(self) -> [f64; 3] {
        let Self { centre, margin } = self;
        // The cap keeps the result finite, because JSON has no infinity.
        [centre, centre - margin, centre + margin].map(|ratio| 100.0 * ratio.min(20.0).exp_m1())
    }
}

/// The middle value, or the mean of the two middle ones. There must be at least one value.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ratio(old: &[f64], new: &[f64]) -> LogRatio {
        LogRatio::of(Estimate::of(old), Estimate::of(new))
    }

    #[test]
    fn the_interval_is_welchs_around_the_ratio_of_the_means() {
        // The logarithms have variances of 1, so the margin is t(4) = 4.604 times the root of 2/3.
        let [old, new] = [[0.0, 1.0, 2.0], [1.0, 2.0, 3.0]].map(|logs| logs.map(f64::exp));
        let LogRatio { centre, margin } = ratio(&old, &new);
        assert!((centre - 1.0).abs() < 1e-9 && (margin - 3.759).abs() < 1e-3, "{margin}");
        assert_eq!(ratio(&[4.0; 4], &[4.0; 4]).percentages(), [0.0; 3]);
        assert!((ratio(&[1.0, 4.0, 16.0], &[14.0; 3]).percentages()[0] - 100.0).abs() < 1e-9);
    }

    #[test]
    fn the_margin_of_a_mean_is_students() {
        assert!((margin(&[1.0, 2.0, 3.0]).unwrap() - 4.303 / 3f64.sqrt()).abs() < 1e-3);
        assert_eq!(margin(&[1.0]), None);
    }
}
