package policy

import (
	"net/url"
	"strings"
	"time"
)

// Review configures approvals and where they are kept.
type Review struct {
	source

	// Hold is how long a call waits for a reviewer before it is refused.
	Hold time.Duration `yaml:"hold_seconds"`
	// Store is a PostgreSQL URL, or empty for the embedded store. StoreFile sets it too.
	Store     string      `yaml:"store"`
	StoreFile *SecretFile `yaml:"store_file"`
	// Outage is how long ungoverned traffic goes on while that store is away.
	Outage time.Duration `yaml:"outage_seconds"`
	// Webhook is where new reviews are announced. WebhookFile sets it too.
	Webhook     string      `yaml:"webhook"`
	WebhookFile *SecretFile `yaml:"webhook_file"`
}

// DefaultOutage is the default of Review.Outage.
const DefaultOutage = 15 * time.Second

func (r *Review) defaults() { r.Hold, r.Outage = 45*time.Second, DefaultOutage }

func (r *Review) validate(*loader) error {
	if r.Store == "embedded" {
		r.Store = ""
	}
	if err := r.secretURL("store", &r.Store, r.StoreFile, "postgres", "postgresql"); err != nil {
		return err
	}
	if r.Outage < 3*time.Second || r.Outage > 10*time.Minute {
		return r.errorf("outage_seconds", "outage_seconds must be from 3 to 600")
	}
	return r.secretURL("webhook", &r.Webhook, r.WebhookFile, "https", "http")
}

// secretURL checks a URL that may be written in place or kept in a file. Its
// errors never repeat the URL.
func (r *Review) secretURL(key string, value *string, file *SecretFile, scheme, otherScheme string) error {
	if file != nil {
		if *value != "" {
			return r.errorf(key, "give %s or %s_file, not both", key, key)
		}
		*value, key = file.Value, key+"_file"
	}
	if *value == "" {
		return nil
	}
	if !strings.HasPrefix(*value, scheme+"://") && !strings.HasPrefix(*value, otherScheme+"://") {
		return r.errorf(key, "%s must be a URL that starts with %s://", key, scheme)
	}
	// PostgreSQL's URLs can name several hosts, or none, so the driver reads those.
	if u, err := url.Parse(*value); scheme == "https" && (err != nil || u.Hostname() == "") {
		return r.errorf(key, "%s is not a valid URL", key)
	}
	return nil
}
