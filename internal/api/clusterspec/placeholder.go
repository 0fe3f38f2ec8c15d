package clusterspec

import (
	"slices"
	"strings"
)

var placeholders = []string{
	"to be filled by o.e.m.", "default string", "not specified", "not applicable", "not available", "not settable",
	"none", "n/a", "na", "unknown", "invalid", "empty", "oem", "o.e.m.", "system serial number", "system product name",
	"system manufacturer", "system version", "base board serial number", "chassis serial number", "type2 - board serial number",
	"serial", "123456789", "0123456789", "1234567890",
}

// IsPlaceholder reports whether a firmware string, such as a serial number, is one that
// many machines share. Nodes leave those out, so no inventory row can match by one.
func IsPlaceholder(text string) bool {
	return text == "" || strings.Trim(text, text[:1]+"-. ") == "" || slices.Contains(placeholders, strings.ToLower(text))
}
