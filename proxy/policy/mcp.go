package policy

// MCP marks a binding as an MCP server, whose messages are governed.
type MCP struct {
	source

	Path        string           `yaml:"path"`
	Attestation *Attestation     `yaml:"attestation"`
	Tools       map[string]*Tool `yaml:"tools,blank"`
	Queue       Queue            `yaml:"queue"`
}

// Attestation says where a server's deployment attestation is, and who may sign it.
type Attestation struct {
	// Source is a file or a URL.
	Source string `yaml:"source,required"`
	Keys   []File `yaml:"keys,required"`
}
