package policy

// MCP marks a binding as an MCP server, whose messages are governed.
type MCP struct {
	source

	Path        string           `yaml:"path"`
	Attestation *Attestation     `yaml:"attestation"`
	Tools       map[string]*Tool `yaml:"tools,blank"`
}

// Attestation says where a server's deployment attestation is, and who may sign it.
type Attestation struct {
	// Source is a file or a URL.
	Source string `yaml:"source,required"`
	Keys   []File `yaml:"keys,required"`
}

// A Tool holds the rules for one tool beyond its manifest.
type Tool struct {
	Approval       string               `yaml:"approval"`
	AdapterVersion string               `yaml:"adapter_version"`
	Arguments      map[string]*Argument `yaml:"arguments,blank"`
	Batch          *Batch               `yaml:"batch"`
}

// An Argument says how one argument becomes canonical.
type Argument struct {
	Aliases  []string          `yaml:"aliases"`
	Values   map[string]string `yaml:"values"`
	Resolve  map[string]string `yaml:"resolve"`
	Boundary bool              `yaml:"boundary"`
}

// Batch says how a call is split into chunks.
type Batch struct {
	Argument  string `yaml:"argument,required"`
	ChunkSize int    `yaml:"chunk_size,required"`
}
