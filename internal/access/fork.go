package access

// ForkKeys returns a table whose keys can be edited apart from t's. The two share
// everything else, which only t may edit.
func (t *Table) ForkKeys() *Table {
	fork := NewTable()
	fork.allows, fork.entries, fork.Surroundings = t.allows, t.entries, t.Surroundings
	for configMap, authorized := range t.authorized {
		fork.SetAuthorized(configMap, authorized, func(string) {})
	}
	return fork
}
