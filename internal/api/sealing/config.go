package sealing

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"slices"

	"imgbuild/internal/text/problem"
)

// signatureKey starts the last key of a signed config. The config stays JSON, so every tool that carries one can carry it.
const signatureKey = `,"imgbuildSignature":"`

// SignConfig adds a signature to an Ignition config, which is a compact JSON object.
func SignConfig(key ed25519.PrivateKey, config []byte) []byte {
	signature := base64.StdEncoding.EncodeToString(Sign(key, ForConfig, config))
	return fmt.Appendf(nil, `%s%s%s"}`, bytes.TrimSuffix(config, []byte("}")), signatureKey, signature)
}

// OpenConfig returns a config without its signature, if that is right.
func (t Trust) OpenConfig(signed []byte) ([]byte, error) {
	if start := bytes.LastIndex(signed, []byte(signatureKey)); start >= 0 {
		config := slices.Concat(signed[:start], []byte("}"))
		signature, err := base64.StdEncoding.DecodeString(string(bytes.TrimSuffix(signed[start+len(signatureKey):], []byte(`"}`))))
		if err == nil && t.Verify(ForConfig, config, signature) {
			return config, nil
		}
	}
	return nil, problem.Errorf("the Ignition config is not signed with the sealing key %s", t.KeyID).
		WithRemedy("personalize the image with imgbuild and that key")
}
