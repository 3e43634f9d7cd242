package plan

import (
	"crypto/sha256"
	"fmt"
)

// RowDigest identifies a row of a shared file by its fields, without disclosing them.
func RowDigest(fields ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", fields)))
}
