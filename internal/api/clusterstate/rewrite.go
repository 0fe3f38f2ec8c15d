package clusterstate

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"

	"imgbuild/internal/api/clusterspec"
)

// Rewrite returns the stored form of an edited record. It keeps those fields of the stored text that this
// release does not know, since releases run side by side during an upgrade. stored is empty for a new record.
func Rewrite[R Record](stored string, edited R) string {
	read, err := Decode[R](stored)
	if err != nil {
		return Encode(edited)
	}
	return string(keepUnknown(json.RawMessage(stored), json.RawMessage(Encode(read)), json.RawMessage(Encode(edited))))
}

// RewriteSpec is Rewrite for the cluster's Spec. A stored form that cannot be read is replaced.
func RewriteSpec(stored []byte, edited clusterspec.Spec) ([]byte, error) {
	read, err := clusterspec.Decode(stored)
	if err != nil {
		return edited.Encode()
	}
	storedText, storedErr := clusterspec.Unpack(stored)
	knownText, knownErr := read.Text()
	editedText, editedErr := edited.Text()
	if err := errors.Join(storedErr, knownErr, editedErr); err != nil {
		return nil, err
	}
	return clusterspec.Pack(keepUnknown(storedText, knownText, editedText))
}

// keepUnknown returns edited, with all that is in stored and not in known.
func keepUnknown(stored, known, edited json.RawMessage) json.RawMessage {
	if bytes.Equal(stored, known) {
		return edited
	}
	if bytes.Equal(known, edited) {
		return stored
	}
	if objects, ok := parseAll[map[string]json.RawMessage](stored, known, edited); ok && objects[2] != nil {
		return marshal(keepUnknownFields(objects[0], objects[1], objects[2]))
	}
	if lists, ok := parseAll[[]json.RawMessage](stored, known, edited); ok && len(lists[0]) == len(lists[1]) {
		return marshal(keepUnknownInItems(lists[0], lists[1], lists[2]))
	}
	return edited
}

func keepUnknownFields(stored, known, edited map[string]json.RawMessage) map[string]json.RawMessage {
	for key, value := range stored {
		_, isKnown := known[key]
		_, isEdited := edited[key]
		switch {
		case isKnown && isEdited:
			edited[key] = keepUnknown(value, known[key], edited[key])
		case !isKnown && !isEdited:
			edited[key] = value
		}
	}
	return edited
}

// keepUnknownInItems finds an unchanged item wherever it has moved. A changed one counts as the
// same item only if no other has been added, removed or moved.
func keepUnknownInItems(stored, known, edited []json.RawMessage) []json.RawMessage {
	origins := make([]int, len(edited))
	inPlace := len(known) == len(edited)
	for i, item := range edited {
		origins[i] = i
		if i < len(known) && bytes.Equal(known[i], item) {
			continue
		}
		origins[i] = slices.IndexFunc(known, func(other json.RawMessage) bool { return bytes.Equal(other, item) })
		inPlace = inPlace && origins[i] < 0
	}
	for i, origin := range origins {
		if origin >= 0 {
			edited[i] = stored[origin]
		} else if inPlace {
			edited[i] = keepUnknown(stored[i], known[i], edited[i])
		}
	}
	return edited
}

func parseAll[T any](texts ...json.RawMessage) (values []T, ok bool) {
	values = make([]T, len(texts))
	for i, text := range texts {
		if json.Unmarshal(text, &values[i]) != nil {
			return nil, false
		}
	}
	return values, true
}

func marshal[T any](value T) json.RawMessage {
	text, _ := json.Marshal(value) // It holds only JSON that has just been parsed.
	return text
}
