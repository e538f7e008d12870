package access

// Fork returns a table whose keys and facts can be edited apart from t's. The two share
// everything else, which only t may edit.
func (t *Table) Fork() *Table {
	fork := NewTable()
	fork.allows, fork.entries, fork.facts, fork.Surroundings = t.allows, t.entries, t.facts, t.Surroundings
	for configMap, authorized := range t.authorized {
		fork.SetAuthorized(configMap, authorized, func(string) {})
	}
	return fork
}
