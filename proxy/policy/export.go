package policy

// A Sink is one receiver of exported records.
type Sink struct {
	source

	Name      string      `yaml:"name,required"`
	Type      string      `yaml:"type,required"`
	URL       string      `yaml:"url"`
	TokenFile *SecretFile `yaml:"token_file"`
}
