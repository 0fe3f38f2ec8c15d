package manifest

import (
	"maps"
	"slices"
	"strings"

	"imgbuild/internal/text/problem"
)

var errEncrypted = problem.New("this is encrypted with SOPS, and the cluster would get the ciphertext",
	"keep it outside manifests/, and apply it with 'sops --decrypt FILE | kubectl apply -f -'")

// isEncrypted reports whether SOPS has encrypted a document. An operator in the cluster decrypts a SopsSecret.
func isEncrypted(document any) bool {
	fields, _ := document.(map[string]any)
	_, hasMetadata := fields["sops"].(map[string]any)
	return textOf(fields, "kind") != "SopsSecret" && (hasMetadata || hasCiphertext(document))
}

func hasCiphertext(value any) bool {
	switch value := value.(type) {
	case string:
		return strings.HasPrefix(value, "ENC[AES256_GCM,")
	case []any:
		return slices.ContainsFunc(value, hasCiphertext)
	case map[string]any:
		return slices.ContainsFunc(slices.Collect(maps.Values(value)), hasCiphertext)
	}
	return false
}
