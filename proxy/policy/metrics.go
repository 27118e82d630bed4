package policy

// Metrics names the port for Prometheus metrics, health and readiness.
type Metrics struct {
	source

	Listen string `yaml:"listen,required"`
}

func (m *Metrics) validate(*loader) error {
	if err := checkListen(m.Listen); err != nil {
		return m.errorf("listen", "listen: %v", err)
	}
	return nil
}
