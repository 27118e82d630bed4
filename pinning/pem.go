package pinning

import (
	"bytes"
	"encoding/pem"
	"errors"
)

const pemCertificate = "CERTIFICATE"

// decodePEM returns every block of a file. Unlike pem.Decode it reads past
// byte-order marks, and does not skip a damaged block in silence.
func decodePEM(data []byte) ([]*pem.Block, error) {
	data = bytes.ReplaceAll(data, []byte("\uFEFF"), nil)
	var blocks []*pem.Block
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}
	if len(blocks) != bytes.Count(data, []byte("-----BEGIN ")) {
		return nil, errors.New("a PEM block is damaged or cut short")
	}
	return blocks, nil
}

// CertificatePEM returns certificates, given as DER, as the text of a PEM file.
func CertificatePEM(certificates ...[]byte) (text []byte) {
	for _, der := range certificates {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: pemCertificate, Bytes: der})...)
	}
	return text
}
