package policy

import "time"

// Retention says when old records leave the log. With neither key, none does.
type Retention struct {
	source

	MaxAgeDays float64 `yaml:"max_age_days"`
	MaxBytes   int64   `yaml:"max_bytes"`
	// MaxAge is MaxAgeDays as a duration.
	MaxAge time.Duration
}

func (r *Retention) validate(*loader) error {
	const day, maxDays, minBytes = 24 * time.Hour, 100 * 365, 1 << 20
	r.MaxAge = time.Duration(min(r.MaxAgeDays, maxDays) * float64(day))
	switch {
	case r.has("max_age_days") && (r.MaxAge < time.Second || r.MaxAgeDays > maxDays):
		return r.errorf("max_age_days", "max_age_days must be more than 0 and at most %d; to keep every record, leave it out", maxDays)
	case r.has("max_bytes") && r.MaxBytes < minBytes:
		return r.errorf("max_bytes", "max_bytes must be %d (1 MiB) or more; for no limit, leave it out", minBytes)
	}
	return nil
}
