package policy

import "net/url"

// Console gives the web console a port of its own from start-up.
type Console struct {
	source

	Listen string   `yaml:"listen,required"`
	TLS    *KeyPair `yaml:"tls"`
	// URL is the origin at which reviewers reach it, if that is not Listen.
	URL string `yaml:"url"`
	// Host is the name in URL.
	Host string
}

func (c *Console) validate(*loader) error {
	if err := checkListen(c.Listen); err != nil {
		return c.errorf("listen", "listen: %v", err)
	}
	if BeyondLoopback(c.Listen) && (c.TLS == nil || c.URL == "") {
		return c.errorf("listen", "reviewers sign in at this address, so beyond loopback it needs tls, and the url that they open")
	}
	if c.URL == "" {
		return nil
	}
	u, err := url.Parse(c.URL)
	if err != nil || u.Hostname() == "" || c.URL != "https://"+u.Host && c.URL != "https://"+u.Host+"/" {
		return c.errorf("url", "url must be https://HOST or https://HOST:PORT, with no path")
	}
	c.URL, c.Host = "https://"+u.Host, u.Hostname()
	return nil
}
